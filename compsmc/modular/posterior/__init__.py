"""What a trained model makes of episodes: paths, scores, samples and novelty."""
