"""What prices earn: forecasts before they are charged, and holdout measurement afterwards."""
