"""Limits, set well above real use, past which a refusal is quick."""

MAX_RANK = 8  # TensorRT's own limit.
MAX_AXIS = 1 << 20  # Of a resized axis. float32 still tells eighths of a pixel apart here.
MAX_DIMENSION = (1 << 31) - 1  # Of any axis: the largest int32.
MAX_TABLE = 1 << 25  # Weights in one axis's table.
MAX_SHAPE_TENSOR = 64  # Elements of a tensor that a shape follows from, in TensorRT 10.3.
MAX_STORED = 1 << 22  # Entries of a table that is stored for every size of a range.
MAX_TEXT = 1 << 20  # Bytes of a descriptor or a shape.
MAX_NESTING = 16  # Levels of lists and objects in a descriptor or a shape.
MAX_COMBINATIONS = 1 << 27  # Of input sizes, on which one of a model's own formulas is tried or stored.
MAX_TRIAL = 1 << 25  # Bytes of the inputs that a check makes up, where the declaration has smaller ones.
MAX_INPUT = 1 << 30  # Elements in those inputs, where it has none.
