package plugin

import (
	"errors"
	"fmt"

	"weave-cni/netutil"
)

// netDel never looks at CNI_NETNS, which may be empty, gone or someone else's by
// now: deleting the host veth deletes the pod's interface too.
func netDel(c *call) error {
	veth, err := c.node.FindHostVeth(c.attachment)
	var peer netutil.Link
	if err == nil {
		peer, _ = c.node.Peer(veth.Link) // only for its MAC, which DEL can do without
		err = c.node.RemoveHostVeth(veth)
	}
	if err != nil && !errors.Is(err, netutil.ErrNoLink) {
		return fmt.Errorf("%w; the address stays leased until DEL is run again", err)
	}
	allocator, err := c.allocator("")
	if store, isBuiltin := allocator.(*builtin); err == nil && isBuiltin {
		err = store.releaseFrom(veth, peer.MAC)
	} else if err == nil {
		err = allocator.release()
	}
	if err != nil && !allocator.delegated() {
		// Succeed anyway: a lease without its veth is dead, and a later ADD reclaims it.
		warn(fmt.Errorf("the host veth is deleted, but its lease could not be released: %w", err))
		return nil
	}
	return err
}

func netGC(c *call) error {
	valid, err := parseValidAttachments(c.document, c.network)
	if err != nil {
		return err
	}
	allocator, err := c.allocator("")
	if err != nil {
		return err
	}
	veths, err := c.node.HostVeths()
	for _, veth := range veths {
		if veth.Label.Network == c.network && !valid[veth.Label.Attachment()] {
			err = errors.Join(err, c.node.RemoveHostVeth(veth))
		}
	}
	if err != nil && allocator.delegated() {
		return err // skip the IPAM plugin's GC, which would free the addresses of veths that still exist
	}
	return errors.Join(err, allocator.collectGarbage(valid))
}
