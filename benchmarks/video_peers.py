"""Background subtractors behind one interface: RGB frames in, masks out."""

from functools import partial
from importlib.util import find_spec

import cv2

import ranksplit as rs


def get_subtractors():
    """SuBSENSE is included if pybgs is installed."""
    factories = {
        "MOG2": cv2.createBackgroundSubtractorMOG2,
        "KNN": cv2.createBackgroundSubtractorKNN,
        "GSOC": cv2.bgsegm.createBackgroundSubtractorGSOC,
    }
    if find_spec("pybgs"):
        import pybgs

        factories["SuBSENSE"] = pybgs.SuBSENSE
    peers = {name: partial(run_peer, factory) for name, factory in factories.items()}
    return {"default": run_default, "live": run_live, **peers}


def run_default(frames):
    return (frame.mask for frame in rs.video.separate(frames))


def run_live(frames):
    return map(rs.video.BackgroundSubtractor().apply, frames)


def run_peer(factory, frames):
    """Default settings and a 5 x 5 median; pixels marked as shadow (127) are background."""
    subtractor = factory()
    for frame in frames:
        yield cv2.medianBlur(subtractor.apply(cv2.cvtColor(frame, cv2.COLOR_RGB2BGR)), 5) > 127
