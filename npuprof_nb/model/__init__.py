"""What a profile is. Each fact is stated once, and every other layer takes it from here."""
