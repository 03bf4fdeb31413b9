"""What readings can tell about a member: their own law, and Fisher's information."""
