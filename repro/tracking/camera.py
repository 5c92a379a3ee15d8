"""Estimating how the ground moves in the picture as the drone drifts, turns and climbs."""

import cv2
import numpy as np

_WORKING_SIDE = 800  # frames are halved until they are no longer than this
_CORNERS = 150
_FEWEST_CORNERS = 12  # with fewer, the camera is taken to stand still
_CORNERS_FOR_PERSPECTIVE = 40  # with fewer, only a shift, a turn and a zoom are fitted
_TOLERANCE = 1.0  # in working pixels; a corner that is further from the fitted motion is on something that moves


def transformed(points: np.ndarray, homography: np.ndarray) -> np.ndarray:
    """Apply a (3, 3) homography to (n, 2) points."""
    mapped = points @ homography[:, :2].T + homography[:, 2]
    return mapped[:, :2] / mapped[:, 2:]


class CameraMotion:
    """Follows corners of the ground by optical flow.

    Each frame is compared with a key frame, not with the frame before, so errors do not add up while the drone hovers.
    """

    def __init__(self) -> None:
        self.lost_frames = 0  # those whose motion could not be found
        self._key: np.ndarray | None = None
        self._corners: np.ndarray = np.zeros((0, 2), np.float32)  # in the key frame
        self._key_to_last = np.eye(3)
        self._last_step = np.eye(3)

    def step(self, frame: np.ndarray, boxes: np.ndarray) -> np.ndarray:
        """Return the homography from the frame before to this BGR frame. `boxes` are objects that may be moving."""
        grey, scale = cv2.cvtColor(frame, cv2.COLOR_BGR2GRAY), 1.0
        while max(grey.shape) > _WORKING_SIDE:
            grey, scale = cv2.pyrDown(grey), scale / 2
        step, share_followed = np.eye(3), 0.0
        if self._key is not None:
            key_to_frame, share_followed = self._follow(self._key, grey)
            if key_to_frame is None:
                self.lost_frames += 1
            else:
                step, self._key_to_last = key_to_frame @ np.linalg.inv(self._key_to_last), key_to_frame
        self._last_step = step
        if share_followed < 0.6:
            self._set_key(grey, boxes * scale)
        return np.diag([1 / scale, 1 / scale, 1]) @ step @ np.diag([scale, scale, 1])

    def _follow(self, key: np.ndarray, grey: np.ndarray) -> tuple[np.ndarray | None, float]:
        """Return the homography from the key frame, and the share of its corners that agree with it."""
        if len(self._corners) < _FEWEST_CORNERS:
            return None, 0
        # Optical flow finds only small shifts, so the key frame is first warped to where the camera should be by now.
        expected = self._last_step @ self._key_to_last
        warped = cv2.warpPerspective(key, expected, grey.shape[::-1], borderMode=cv2.BORDER_REPLICATE)
        starts = transformed(self._corners, expected).astype(np.float32)
        ends, status, _ = cv2.calcOpticalFlowPyrLK(warped, grey, starts, starts.copy(), winSize=(15, 15), maxLevel=4)
        followed = (status.ravel() == 1) & ((ends >= 0) & (ends < grey.shape[::-1])).all(1)
        if followed.sum() < _FEWEST_CORNERS:
            return None, 0
        pairs = self._corners[followed], ends[followed]
        similarity, agreeing = cv2.estimateAffinePartial2D(*pairs, ransacReprojThreshold=_TOLERANCE)
        if similarity is None or agreeing.sum() < max(_FEWEST_CORNERS, 0.15 * followed.sum()):
            return None, 0
        best, count = np.vstack([similarity, [0, 0, 1]]), int(agreeing.sum())
        if followed.sum() >= _CORNERS_FOR_PERSPECTIVE:
            homography, agreeing = cv2.findHomography(*pairs, cv2.RANSAC, _TOLERANCE, maxIters=200)
            # A homography bends to fit slow vehicles too, so it must explain clearly more.
            if homography is not None and agreeing.sum() > max(1.1 * count, _CORNERS_FOR_PERSPECTIVE):
                best, count = homography, int(agreeing.sum())
        return best, count / len(self._corners)

    def _set_key(self, grey: np.ndarray, boxes: np.ndarray) -> None:
        ground = np.full_like(grey, 255)
        for left, top, right, bottom in (boxes + np.array([-4, -4, 4, 4])).clip(0).astype(int).tolist():
            ground[top:bottom, left:right] = 0
        corners = cv2.goodFeaturesToTrack(grey, _CORNERS, 0.005, max(grey.shape) / 30, mask=ground)
        self._corners = np.zeros((0, 2), np.float32) if corners is None else corners.reshape(-1, 2)
        self._key, self._key_to_last = grey, np.eye(3)
