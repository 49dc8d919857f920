"""Model observers: how well a lesion can be told from noise, by sampling and in closed form."""
