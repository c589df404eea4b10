def test_a_model_and_its_graph_survive_a_pause(torch, current):
    model = torch.nn.Sequential(torch.nn.Linear(512, 512), torch.nn.ReLU()).cuda()
    inputs = torch.randn(64, 512, device="cuda")
    graph = torch.cuda.CUDAGraph()
    with torch.no_grad():
        expected = model(inputs).cpu()
        with torch.cuda.graph(graph):
            outputs = model(inputs)
    for _ in range(3):
        outputs.zero_()
        current.pause(keep=True)
        assert current.statistics().held_bytes == 0
        current.resume()
        graph.replay()
        torch.testing.assert_close(outputs.cpu(), expected)
