"""DETR folders, as transformers saves them."""

import torch
from transformers import DetrConfig, DetrForObjectDetection, DetrImageProcessorPil, ResNetConfig

from boxserve.models.compare import probe


def test_the_backbone_may_be_transformers_own(models, tmp_path):
    torch.manual_seed(0)
    backbone = ResNetConfig(embedding_size=8, hidden_sizes=[16, 16], depths=[1, 1])
    sizes = {"d_model": 32, "encoder_layers": 1, "decoder_layers": 1, "num_queries": 5}
    model = DetrForObjectDetection(DetrConfig(backbone_config=backbone, **sizes)).eval()
    model.save_pretrained(tmp_path / "small")
    DetrImageProcessorPil().save_pretrained(tmp_path / "small")

    status, said = models("export", tmp_path / "small", "--to", tmp_path)

    assert status == 0, said
    exported, images = torch.jit.load(tmp_path / "small.torchscript"), probe(2, 72, 100)
    expected = model(images)
    torch.testing.assert_close(exported(images), (expected.logits, expected.pred_boxes))
    assert "aten::scaled_dot_product_attention" in str(exported.inlined_graph)
