"""Sources of images, and how they are dealt to simulated clients. Only clients read these."""
