package installer

import (
	"context"
	"fmt"

	"weave-cni/internal/agent/config"
	"weave-cni/internal/agent/enforcer"
	"weave-cni/internal/agent/reconcile"
	"weave-cni/internal/api"
)

// Up is published once the node has been ready for pods. It is never withdrawn: the loops' errors say what is wrong now.
type Up struct{}

// ConflistInputs show whether an ADD would work.
type ConflistInputs struct {
	Installed reconcile.Input[Installed]
	Policy    reconcile.Input[enforcer.Status]
	Usable    reconcile.Input[bool]
}

// NewConflist returns the controller that writes the conflist, and installs again whenever one of the plugin's files changes.
func NewConflist(c config.Config, in ConflistInputs, out *reconcile.Output[Up]) *reconcile.Loop {
	var installed string // the fingerprint after the last install
	var warnings []string
	write := func(context.Context) (err error) {
		if !in.Usable.Value() || in.Policy.Load() == nil || fingerprint() == installed {
			return nil
		}
		if warnings == nil {
			warnings = in.Installed.Load().warnings
		}
		warnings, err = runInstall(c, false, warnings)
		switch {
		case err == nil:
			installed = fingerprint()
		case IsInstalled(c) && ActiveConfig() != nil:
			err = reconcile.Error{Err: fmt.Errorf("%w; meanwhile pods start with the plugin that is there", err)}
		default:
			return err
		}
		out.PublishIfChanged(&Up{})
		return err
	}
	loop := &reconcile.Loop{Name: "conflist", Reason: api.ReasonInstallFailed, Interval: checkInterval, Reconcile: write}
	return loop.Watch(0, in.Usable, in.Policy)
}
