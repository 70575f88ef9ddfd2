import mlx.core as mx

# On a CPU, MLX runs a C++ compiler for each function that a model compiles, which takes seconds.
mx.disable_compile()
