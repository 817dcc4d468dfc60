"""Steps that nobody marked, their phases, and what serving adds to them."""
