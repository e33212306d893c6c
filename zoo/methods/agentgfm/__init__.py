"""AgentGFM: a label-free encoder whose nodes choose what to hear and when to stop."""
