"""A SPIR-V module whose entry point "main" stores 42 in the storage buffer at group 0, binding 0."""

MAIN, VOID, FUNCTION_TYPE, U32, BLOCK, BLOCK_POINTER, BUFFER, U32_POINTER, ZERO, ANSWER, LABEL, MEMBER = (
    range(1, 13)
)
STORAGE_BUFFER = 12  # A storage class.

# Each instruction is its opcode and its operands.
INSTRUCTIONS = [
    (17, 1),  # OpCapability Shader
    (14, 0, 1),  # OpMemoryModel Logical GLSL450
    (15, 5, MAIN, int.from_bytes(b"main", "little"), 0),  # OpEntryPoint GLCompute
    (16, MAIN, 17, 1, 1, 1),  # OpExecutionMode LocalSize
    (71, BLOCK, 2),  # OpDecorate Block
    (72, BLOCK, 0, 35, 0),  # OpMemberDecorate Offset
    (71, BUFFER, 34, 0),  # OpDecorate DescriptorSet
    (71, BUFFER, 33, 0),  # OpDecorate Binding
    (19, VOID),  # OpTypeVoid
    (33, FUNCTION_TYPE, VOID),  # OpTypeFunction
    (21, U32, 32, 0),  # OpTypeInt
    (30, BLOCK, U32),  # OpTypeStruct
    (32, BLOCK_POINTER, STORAGE_BUFFER, BLOCK),  # OpTypePointer
    (59, BLOCK_POINTER, BUFFER, STORAGE_BUFFER),  # OpVariable
    (32, U32_POINTER, STORAGE_BUFFER, U32),  # OpTypePointer
    (43, U32, ZERO, 0),  # OpConstant
    (43, U32, ANSWER, 42),  # OpConstant
    (54, VOID, MAIN, 0, FUNCTION_TYPE),  # OpFunction
    (248, LABEL),  # OpLabel
    (65, U32_POINTER, MEMBER, BUFFER, ZERO),  # OpAccessChain
    (62, MEMBER, ANSWER),  # OpStore
    (253,),  # OpReturn
    (56,),  # OpFunctionEnd
]

WORDS = [0x07230203, 0x00010300, 0, MEMBER + 1, 0]  # The magic number, version 1.3, and the bound of the ids.
for opcode, *operands in INSTRUCTIONS:
    WORDS += [(len(operands) + 1) << 16 | opcode, *operands]
