"""What holds the device's memory."""
