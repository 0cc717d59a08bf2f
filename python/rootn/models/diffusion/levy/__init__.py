"""The Ornstein–Uhlenbeck process with heavy-tailed noise."""
