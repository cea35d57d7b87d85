"""What every layer uses: errors, values, names and text. It knows neither a machine nor a cluster."""
