"""Any kernel."""
