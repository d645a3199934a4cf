"""What may go to whom, and the proof of what did."""
