_base_ = "adamw_cosine.py"

# The learning rate decays to 0, so keep the last weights: selection on a small val set is noisy.
train_cfg = dict(val_interval=12)
optim_wrapper = dict(optimizer=dict(type="MuonAdamW", lr=7e-3, betas=(0.9, 0.99)))
auto_scale_lr = dict(base_batch_size=16)
