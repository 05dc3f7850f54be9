# timm's Muon instead of MuonAdamW, with the same learning rate, decay, momentum and iterations.
_base_ = "short_ct.py"

optim_wrapper = dict(
    optimizer=dict(
        _delete_=True,
        type="timm.optim.Muon",
        lr=7e-3,
        weight_decay=0.05,
        momentum=0.9,
        nesterov=True,
        betas=(0.9, 0.99),
        ns_steps=3,
    )
)
