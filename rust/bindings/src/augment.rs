//! From a `spirit.loader.Augment` to the crate's policy and transforms.

use pyo3::prelude::*;
use spirit_loader::{Policy, ResizedCrop, Transform, Transforms};

use crate::errors::raise;

/// Read from the attributes of the same names.
#[derive(FromPyObject)]
pub struct Augment {
    count: usize,
    magnitude: u32,
    operations: Option<Vec<String>>,
    flip: f64,
    vertical_flip: f64,
    autocontrast: f64,
    rotate: f64,
    rotate_limit: f64,
    shift_scale_rotate: f64,
    shift_scale_rotate_limits: [f64; 3],
    hsv: f64,
    hsv_limits: [f64; 3],
    noise: f64,
    noise_variance: [f64; 2],
    one_of: bool,
    resized_crop: Option<[f64; 2]>,
    resized_crop_ratio: [f64; 2],
}

impl Augment {
    pub fn policy(&self) -> PyResult<Policy> {
        let flip = if self.one_of { 0.0 } else { self.flip };
        let mut policy =
            Policy { count: self.count, magnitude: self.magnitude, flip, ..Policy::default() };
        let ratio = self.resized_crop_ratio.into();
        policy.resized_crop =
            self.resized_crop.map(|area| ResizedCrop { area: area.into(), ratio });
        if let Some(names) = &self.operations {
            let parsed: Result<_, _> = names.iter().map(|name| name.parse()).collect();
            policy.operations = parsed.map_err(raise)?;
        }
        Ok(policy)
    }

    pub fn transforms(&self) -> Transforms {
        let [shift, scale, degrees] = self.shift_scale_rotate_limits;
        let [hue, saturation, value] = self.hsv_limits;
        let chances = vec![
            (if self.one_of { self.flip } else { 0.0 }, Transform::Flip),
            (self.vertical_flip, Transform::VerticalFlip),
            (self.autocontrast, Transform::AutoContrast),
            (self.rotate, Transform::Rotate { degrees: self.rotate_limit }),
            (self.shift_scale_rotate, Transform::ShiftScaleRotate { shift, scale, degrees }),
            (self.hsv, Transform::Hsv { hue, saturation, value }),
            (self.noise, Transform::Noise { variance: self.noise_variance.into() }),
        ];
        Transforms { chances, one_of: self.one_of }
    }
}
