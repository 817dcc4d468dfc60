"""What torch_npu, MindSpore and msprof export on Ascend: text files and databases."""
