"""Output for people to read: the comparison page, the papers' figures and animations."""
