"""What ran on the device, and how well."""
