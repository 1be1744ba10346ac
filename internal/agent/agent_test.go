package agent

import (
	"os"
	"slices"
	"strings"
	"testing"

	"weave-cni/internal/agent/config"
	"weave-cni/internal/agent/features"
	"weave-cni/internal/agent/reconcile"
)

func TestEveryControllerIsWiredOnceAndDrawnInTheDocs(t *testing.T) {
	c, err := config.Load([]string{"WEAVE_MIGRATE_FROM=weave-net"}) // with which all are wired
	if err != nil {
		t.Fatal(err)
	}
	w, err := wire(c, features.Kernel{}, nil)
	if err != nil {
		t.Fatal(err)
	}
	page, err := os.ReadFile("../../docs/architecture.md")
	if err != nil {
		t.Fatal(err)
	}
	_, diagram, _ := strings.Cut(string(page), "```mermaid")
	diagram, _, _ = strings.Cut(diagram, "```")
	seen := map[string]bool{}
	for _, loop := range w.reporter.Loops {
		if seen[loop.Name] || !strings.Contains(diagram, " "+loop.Name+"[") {
			t.Errorf("the controller %q is wired twice, or is not in the diagram", loop.Name)
		}
		seen[loop.Name] = true
	}
	if drawn := strings.Count(diagram, `["`); drawn != len(seen) {
		t.Errorf("the diagram has %d controllers, and %d are wired", drawn, len(seen))
	}
}

func TestAnAgentInNoMoveHasNoMoverAndWaitsForNone(t *testing.T) {
	c, err := config.Load(nil)
	if err != nil {
		t.Fatal(err)
	}
	w, err := wire(c, features.Kernel{}, nil)
	if err != nil {
		t.Fatal(err)
	}
	hasMover := slices.ContainsFunc(w.reporter.Loops, func(loop *reconcile.Loop) bool { return loop.Name == "move" })
	if stage := w.moved.Stage.Load(); hasMover || stage == nil || stage.Beside {
		t.Errorf("the mover is wired: %t; the stage is %+v", hasMover, stage)
	}
}
