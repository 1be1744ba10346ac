package installer

import (
	"context"

	"weave-cni/internal/agent/config"
	"weave-cni/internal/agent/reconcile"
	"weave-cni/internal/api"
)

// Up is published once the node has been ready for pods. It is never withdrawn: the loops' errors say what is wrong now.
type Up struct{}

// ConflistInputs show whether an ADD would work.
type ConflistInputs struct {
	Installed reconcile.Input[Installed]
	Usable    reconcile.Input[bool]
}

// NewConflist returns the controller that writes the conflist, and installs again whenever one of the plugin's files changes.
func NewConflist(c config.Config, in ConflistInputs, out *reconcile.Output[Up]) *reconcile.Loop {
	var installed string // the fingerprint after the last install
	var warnings []string
	write := func(context.Context) (err error) {
		if !in.Usable.Value() || fingerprint() == installed {
			return nil
		}
		if warnings == nil {
			warnings = in.Installed.Load().warnings
		}
		if warnings, err = runInstall(c, false, warnings); err != nil {
			return err
		}
		installed = fingerprint()
		out.PublishIfChanged(&Up{})
		return nil
	}
	loop := &reconcile.Loop{Name: "conflist", Reason: api.ReasonInstallFailed, Interval: checkInterval, Reconcile: write}
	return loop.Watch(0, in.Usable)
}
