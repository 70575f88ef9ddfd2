# Every way to install, tried outside the checkout: see docs/guide/installing.md. The Makefile includes this.
.PHONY: test-install

test-install: .venv/tools
	@for tool in g++ clang++ ccache git nm qemu-x86_64; do command -v $$tool >/dev/null || \
	  { echo "test-install: $$tool is not on PATH. See docs/guide/installing.md."; exit 1; }; done
	$(BIN)/pytest -q tests/install $(ARGS)
