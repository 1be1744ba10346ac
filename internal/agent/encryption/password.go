package encryption

import (
	"context"
	"runtime/debug"

	"weave-cni/internal/agent/config"
	"weave-cni/internal/agent/keys"
	"weave-cni/internal/agent/reconcile"
	"weave-cni/internal/api"
)

// Keys are a decision, and what goes with its key.
type Keys struct {
	Decision
	Identity keys.Identity
}

// NewPassword returns the controller that stretches the passwords, once. clusterID asks the API for their salt.
func NewPassword(
	c config.Config, clusterID func(context.Context) (string, error), in reconcile.Input[Decision], out *reconcile.Output[Keys],
) *reconcile.Loop {
	stretch := func(ctx context.Context) error {
		decision := in.Load()
		if decision == nil || out.Load() != nil {
			return nil
		}
		if decision.PrivateKey.IsZero() {
			out.Publish(&Keys{Decision: *decision})
			return nil
		}
		salt, err := clusterID(ctx)
		if err != nil {
			return err
		}
		var passwords []keys.Password
		for _, password := range c.Encryption.Passwords {
			passwords = append(passwords, keys.Stretch(string(password), salt))
			debug.FreeOSMemory() // or the collector would take Argon2id's 64 MiB for the size of the heap
		}
		out.Publish(&Keys{*decision, keys.NewIdentity(c.Node, decision.PrivateKey, passwords)})
		return nil
	}
	return (&reconcile.Loop{Name: "password", Reason: api.ReasonNoEncryption, Reconcile: stretch}).Watch(0, in)
}
