"""Run directories: their manifests, identities, format migrations and listings. None imports torch."""
