import cv2
import numpy as np
import pytest
import skimage.data

from static_ros.estimator import image_validation
from static_ros.estimator.image_validation import detect_invalid_image

RNG = np.random.default_rng(0)
NOISE = RNG.standard_normal((480, 640, 3))
Y, X = (axis[..., None] for axis in np.mgrid[-0.75:0.75:480j, -1:1:640j])
WALL = (1 - 0.25 * (X**2 + Y**2) + 0.1 * X) * (180, 175, 160)
ROOM = cv2.resize(skimage.data.stereo_motorcycle()[0], (640, 480))


def shot(light, noise=2.0):
    return (light + noise * NOISE).round().clip(0, 255).astype(np.uint8)


def blotches(size):
    values = cv2.GaussianBlur(RNG.standard_normal((480, 640)), (0, 0), size)
    return (values / values.std())[..., None]


def covered(colour, edge, blur=0.05):
    cover = 0.5 - 0.5 * np.tanh((X + 0.5 * Y**2 - edge) / (2 * blur))
    return shot(cover * (1 + 0.2 * X) * colour + (1 - cover) * ROOM)


def with_clock(rgb):
    return cv2.putText(rgb, "12:00:00", (10, 30), cv2.FONT_HERSHEY_SIMPLEX, 1, (255, 255, 255), 2)


BLIND = {
    "black": (lambda: shot(0, 0), image_validation.BLACK),
    "a cap at full gain": (lambda: shot(10, 12), image_validation.BLACK),
    "a cap with denoised grain": (lambda: shot(15 + 4 * blotches(1.5), 0), image_validation.BLACK),
    "a cap under a clock": (lambda: with_clock(shot(3)), image_validation.COVERED),
    "white": (lambda: shot(255, 0), image_validation.WHITE),
    "white but for a corner": (lambda: covered((400, 400, 400), 1.1), image_validation.WHITE),
    "a plain wall": (lambda: shot(WALL), image_validation.FEATURELESS),
    "a noisy plain wall": (lambda: shot(WALL, 10), image_validation.FEATURELESS),
    "a finger over all": (lambda: shot(WALL * (0.9, 0.2, 0.15)), image_validation.FEATURELESS),
    "a finger over a third": (lambda: covered((150, 35, 25), -0.1), image_validation.COVERED),
    "a lit finger over most": (lambda: covered((190, 135, 115), 0.5), image_validation.COVERED),
    "tape over most": (lambda: covered((10, 10, 10), 0.7, 0.001), image_validation.COVERED),
    "an unlit finger over half": (lambda: covered((12, 8, 8), 0.1), image_validation.COVERED),
    "random bytes": (lambda: RNG.integers(0, 256, (480, 640, 3), np.uint8), image_validation.NOISE_ONLY),
    "text": (
        lambda: np.resize(np.frombuffer(np.__doc__.encode(), np.uint8), (480, 640, 3)),
        image_validation.NOISE_ONLY,
    ),
    "a JPEG file": (lambda: np.resize(cv2.imencode(".jpg", ROOM)[1], (480, 640, 3)), image_validation.NOISE_ONLY),
    "floats": (lambda: np.resize(np.float32(WALL + NOISE).view(np.uint8), (480, 640, 3)), image_validation.NOISE_ONLY),
    "one pixel": (lambda: np.full((1, 1, 3), 128, np.uint8), image_validation.FEATURELESS),
}
SEEING = {
    "a room": lambda: ROOM,
    "a grey room, reversed in memory": lambda: ROOM[::-1, :, :1].repeat(3, 2)[..., ::-1],
    "a dim, noisy room": lambda: shot(0.08 * ROOM, 8),
    "a dim room with a lamp": lambda: with_clock(shot(0.12 * ROOM, 5)),
    "a room at the highest gain": lambda: shot(0.3 * ROOM, 20),
    "a blurred room": lambda: cv2.blur(ROOM, (31, 5)),
    "faint marks": lambda: shot(WALL + 2 * blotches(15)),
    "faint marks on red paint": lambda: shot((150, 40, 30) + 3 * blotches(15)),
    "a plain wall beside a room": lambda: covered((190, 150, 120), 0.5, 0.001),
    "a black cabinet": lambda: covered((15, 15, 15), 0.1, 0.001),
    "gravel": lambda: np.dstack([skimage.data.gravel()] * 3),
    "a thumbnail": lambda: cv2.resize(ROOM, (40, 30), interpolation=cv2.INTER_AREA),
}


@pytest.mark.parametrize("name", BLIND)
def test_a_blind_frame_names_its_cause(name):
    frame, cause = BLIND[name]
    assert detect_invalid_image(frame()) == cause


@pytest.mark.parametrize("name", SEEING)
def test_a_poor_picture_is_still_a_picture(name):
    assert detect_invalid_image(SEEING[name]()) is None
