"""Small random models with towers, and inputs with images for them."""

import torch

from sweep.small_models import small_config, small_model
from transformers import CONFIG_MAPPING, AutoModelForImageTextToText

IMAGE = 95
# Tokens for each image.
TOKENS = 16
_SIGLIP = {"image_size": 32, "patch_size": 8, "num_hidden_layers": 1}
_QWEN = {"patch_size": 2, "temporal_patch_size": 1, "spatial_merge_size": 2, "depth": 2}
_AXES = {"rope_type": "default", "rope_theta": 100.0, "mrope_section": [2, 3, 3]}
_MIXED = {"layer_types": ["sliding_attention", "full_attention"] * 2}
_QWEN_IDS = {"vision_start_token_id": 93, "vision_end_token_id": 94}
# For the model itself, its text and its vision tower.
SETTINGS = {
    "gemma3": ({"mm_tokens_per_image": TOKENS, "image_token_index": IMAGE}, _MIXED, _SIGLIP),
    "gemma4": (
        {"audio_config": None},
        _MIXED | {"use_bidirectional_attention": "vision"},
        {"patch_size": 2, "pooling_kernel_size": 2, "position_embedding_size": 8},
    ),
    "llava": ({"image_token_index": IMAGE, "vision_feature_layer": -1}, {}, _SIGLIP),
    "paligemma": ({"image_token_index": IMAGE, "projection_dim": 64}, {}, _SIGLIP),
    "smolvlm": ({"scale_factor": 1}, {}, _SIGLIP),
    "qwen2_vl": (_QWEN_IDS, {"rope_parameters": _AXES}, _QWEN | {"embed_dim": 32}),
    "qwen2_5_vl": (_QWEN_IDS, {"rope_parameters": _AXES}, _QWEN | {"window_size": 8}),
    "qwen3_vl": (
        _QWEN_IDS,
        {"rope_parameters": _AXES},
        _QWEN | {"deepstack_visual_indexes": [0, 1]},
    ),
    "qwen3_5": (_QWEN_IDS, {"rope_parameters": _AXES | {"partial_rotary_factor": 1.0}}, _QWEN),
}


def media_model(model_type):
    own, text, vision = SETTINGS[model_type]
    default = CONFIG_MAPPING[model_type]()
    tower = type(default.vision_config) if default.vision_config else f"{model_type}_vision"
    parts = {
        "text_config": small_config(default.text_config.model_type, **text),
        "vision_config": small_config(tower, **vision),
    }
    ids = {} if "image_token_index" in own else {"image_token_id": IMAGE}
    return small_model(model_type, AutoModelForImageTextToText, **own | parts | ids)


def media_inputs(model, *rows):
    """In a row, a number is so many tokens of text, and a name is an image."""
    lists = [
        [token for place, part in enumerate(row) for token in _tokens(part, place)] for row in rows
    ]
    width = max(map(len, lists))
    ids = torch.tensor([[0] * (width - len(each)) + each for each in lists])
    names = [part for row in rows for part in row if isinstance(part, str)]
    inputs = {"input_ids": ids, "attention_mask": (ids != 0).long()}
    return inputs | (_images(model.config.model_type, ids, rows, names) if names else {})


def _tokens(part, place):
    if isinstance(part, str):
        return [93, *[IMAGE] * TOKENS, 94]
    return [1 + (7 * place + 13 * index + index**2) % 89 for index in range(part)]


def _images(model_type, ids, rows, names):
    def pixels(*shape):
        seeds = (torch.Generator().manual_seed(sum(name.encode())) for name in names)
        return torch.stack([torch.rand(shape, generator=seed) for seed in seeds])

    types = (ids == IMAGE).long()
    if model_type.startswith("qwen"):
        grids = torch.tensor([[1, 4, 16]] * len(names))
        return {
            "pixel_values": pixels(64, 12).flatten(0, 1),
            "image_grid_thw": grids,
            "mm_token_type_ids": types,
        }
    if model_type == "gemma4":
        places = torch.cartesian_prod(torch.arange(8), torch.arange(8)).expand(len(names), -1, -1)
        return {
            "pixel_values": pixels(64, 12),
            "image_position_ids": places,
            "mm_token_type_ids": types,
        }
    if model_type == "paligemma":  # where the first 25 columns see each other
        later = (torch.arange(ids.shape[1]) >= 25).long().expand_as(ids)
        return {"pixel_values": pixels(3, 32, 32), "token_type_ids": later}
    if model_type == "smolvlm":
        return {"pixel_values": pixels(3, 32, 32).unflatten(0, (len(rows), -1))}
    return {"pixel_values": pixels(3, 32, 32)} | (
        {"token_type_ids": types} if model_type == "gemma3" else {}
    )
