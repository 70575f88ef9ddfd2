from cli.serve.servers import chat, greedy, ids_of, in_this_process, said, saved
from models import small_model, tokenizer_of

SYSTEM = "Mary Shelley published Frankenstein in 1818. " * 12


def test_with_a_window_a_conversation_runs_past_the_context(tmp_path):
    # With one layer, streaming is the same as reading only the sink tokens and the window.
    model = small_model(vocab_size=len(tokenizer_of()), num_hidden_layers=1)
    messages, earlier = said("Who?", SYSTEM), 0
    with in_this_process(saved(model, tmp_path), "--window 60 --max-bytes 1MiB") as client:
        for turn in range(4):
            ids = ids_of(messages)
            text, _, cached = chat(client, messages, stream=turn % 2)
            assert text == greedy(model, ids, 5, lambda text: text[:4] + text[-60:])
            assert cached >= earlier
            earlier = len(ids)
            messages += [{"role": "assistant", "content": text}, *said(f"{turn} {SYSTEM}")]
        assert earlier > 2 * model.config.max_position_embeddings
        # The system prompt has long left the window, but its end was marked.
        assert chat(client, said("Why?", SYSTEM))[2] > len(tokenizer_of()(SYSTEM).input_ids)
