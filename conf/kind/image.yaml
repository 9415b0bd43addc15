# Images, which a U-Net fits under a recipe.
