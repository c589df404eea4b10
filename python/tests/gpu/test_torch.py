import gc

import pytest

MIB = 1 << 20


@pytest.mark.parametrize("mode", ["global", "thread_local", "relaxed"])
def test_graph_replays_do_not_collide_with_later_tensors_or_a_trim(torch, current, mode):
    source = torch.ones(4 * MIB, device="cuda")
    ((source * 2 + 1) * 3).sum()
    baseline = current.statistics().live_bytes
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, capture_error_mode=mode):
        result = (source * 2 + 1) * 3
    assert current.statistics().live_bytes >= baseline + 2 * source.nbytes
    torch.cuda.empty_cache()
    later = [torch.full_like(source, 7) for _ in range(8)]
    for value in 2, 5:
        source.fill_(value)
        graph.replay()
        assert (result == (value * 2 + 1) * 3).all()
    assert all((tensor == 7).all() for tensor in later)

    del graph, result, later
    gc.collect()
    torch.cuda.synchronize()
    torch.cuda.empty_cache()
    assert current.statistics().graph_bytes == 0
    assert current.statistics().live_bytes <= baseline + MIB


def test_a_captured_training_step_learns_like_an_eager_one(torch, current):
    def train(captured):
        torch.manual_seed(0)
        layers = torch.nn.Linear(256, 512), torch.nn.ReLU(), torch.nn.Linear(512, 8)
        model = torch.nn.Sequential(*layers).cuda()
        optimizer = torch.optim.SGD(model.parameters(), lr=0.05)
        inputs, targets = torch.randn(64, 256, device="cuda"), torch.randn(64, 8, device="cuda")

        def step():
            optimizer.zero_grad()
            torch.nn.functional.mse_loss(model(inputs), targets).backward()
            optimizer.step()

        side = torch.cuda.Stream()
        side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side):
            step()
        torch.cuda.current_stream().wait_stream(side)
        graph = torch.cuda.CUDAGraph()
        if captured:
            with torch.cuda.graph(graph):
                step()
        for _ in range(10):
            graph.replay() if captured else step()
            torch.full((MIB,), float("nan"), device="cuda")
        return model[0].weight.detach().cpu()

    torch.testing.assert_close(train(captured=True), train(captured=False))


def test_a_graph_may_fork_and_declare_a_stream(torch, current):
    source, side = torch.ones(MIB, device="cuda"), torch.cuda.Stream()
    source * 2 + source
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        main = torch.cuda.current_stream()
        doubled = source * 2
        side.wait_stream(main)
        with torch.cuda.stream(side):
            torch.cuda._sleep(10_000_000)
            left = doubled + source
        doubled.record_stream(side)
        del doubled
        right = source * 100
        main.wait_stream(side)
        result = left + right
    graph.replay()
    assert (result == 103).all()


@pytest.mark.parametrize("searches", [False, True])
def test_a_convolution_matches_the_cpu(torch, current, monkeypatch, searches):
    monkeypatch.setattr(torch.backends.cudnn, "benchmark", searches)
    layer, image = torch.nn.Conv2d(8, 8, 3), torch.randn(4, 8, 32, 32)
    expected = layer(image)
    torch.testing.assert_close(layer.cuda()(image.cuda()).cpu(), expected, atol=1e-2, rtol=1e-2)


def test_reduce_overhead_learns_like_the_default_mode(torch, current):
    def train(mode):
        torch._dynamo.reset()
        torch.manual_seed(0)
        model = torch.nn.Sequential(torch.nn.Linear(128, 512), torch.nn.GELU()).cuda()
        optimizer = torch.optim.SGD(model.parameters(), lr=0.1)

        # Two paths after a break make the trees restore a checkpoint.
        @torch.compile(mode=mode)
        def loss(inputs, is_odd):
            hidden = model(inputs)
            torch._dynamo.graph_break()
            return hidden.square().mean() if is_odd else (hidden - 1).abs().mean()

        for step in range(16):
            torch.compiler.cudagraph_mark_step_begin()
            optimizer.zero_grad()
            loss(torch.randn(8, 128, device="cuda"), step % 2 == 1).backward()
            optimizer.step()
        return model[0].weight.detach().cpu()

    torch.testing.assert_close(train("reduce-overhead"), train("default"))
    torch._dynamo.reset()


def test_a_model_loads_onto_the_card_and_generates_with_a_static_cache(torch, current, tmp_path):
    transformers = pytest.importorskip("transformers")
    shape = {"hidden_size": 128, "intermediate_size": 256, "num_attention_heads": 2}
    config = transformers.LlamaConfig(vocab_size=1000, num_hidden_layers=1, **shape)
    transformers.LlamaForCausalLM(config).save_pretrained(tmp_path)
    model = transformers.AutoModelForCausalLM.from_pretrained(tmp_path, device_map="cuda")
    prompt, options = torch.arange(3, 11, device="cuda")[None], {"max_new_tokens": 8}
    static = model.generate(prompt, cache_implementation="static", **options)
    assert torch.equal(static, model.generate(prompt, **options))
    torch._dynamo.reset()
