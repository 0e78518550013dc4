"""Keras models, `tf.function`s and SavedModels."""
