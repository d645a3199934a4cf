"""Write a few digits as domain/class/image, to try `mock-providers train` without a data set.

python examples/digit_folder.py digits
mock-providers train digits
mock-providers evaluate digits
"""

import sys
from pathlib import Path

from PIL import Image

import mock_providers


def write_folder(root, per_domain=150):
    for domain, digits in mock_providers.load_digits().items():
        for number in range(per_domain):
            folder = root / domain / digits.labels[number]
            folder.mkdir(parents=True, exist_ok=True)
            Image.fromarray(digits.images[number]).save(folder / f"{number}.png")


if __name__ == "__main__":
    root = Path(sys.argv[1] if len(sys.argv) > 1 else "digits")
    write_folder(root)
    print(f"Wrote {root}. Next: mock-providers train {root}")
