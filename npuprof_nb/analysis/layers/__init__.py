"""A model's repeated layers, found from the kernels alone.

`sequence` puts the kernels in order. `anchors` finds each layer's attention, `passes` tells where one run through the
model ends, and `cuts` where each layer begins. `tandem` serves models without attention. `kinds` and `roles` describe
the layers, `table` measures them, and `typical` sums one up.
"""
