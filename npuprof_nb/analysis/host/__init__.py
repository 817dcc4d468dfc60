"""Which module, operator and line launched each kernel."""
