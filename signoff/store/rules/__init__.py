"""What a company sets: its rules, what their limits have counted, standing approvals and pauses."""
