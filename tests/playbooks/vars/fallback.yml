own: fallback
