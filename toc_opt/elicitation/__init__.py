"""Experiential elicitation (Perrault and Boutilier): asking about an unknown reward."""
