"""The colors and the matplotlib settings that all plots share."""

from typing import Any

# The palette of Okabe and Ito, whose colors remain distinct under color blindness.
PALETTE = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
BLUE, RED, GREEN, PURPLE, ORANGE, SKY_BLUE, BLACK = PALETTE
DATA_COLOR = BLUE
MODEL_COLOR = RED
SOURCE_COLOR = GREEN
NEUTRAL_COLOR = "#777777"
BACKGROUND_COLOR = "#BBBBBB"
# Without math parsing, the user's column names stay plain text.
RC_PARAMS: Any = {
    "text.parse_math": False,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "font.size": 9,
    "figure.autolayout": False,
    "figure.constrained_layout.use": False,
    "pdf.fonttype": 42,  # publishers reject the default, Type 3
}
