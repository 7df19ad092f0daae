"""Facts about scalar code that passes and back ends share."""
