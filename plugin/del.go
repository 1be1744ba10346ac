package plugin

import (
	"errors"
	"fmt"

	"weave-cni/netutil"
)

// netDel never looks at CNI_NETNS, which may be empty, gone or someone else's by
// now: deleting the host's end of the pair takes the pod's with it.
func netDel(c *call) error {
	port, err := c.node.FindHostVeth(c.attachment)
	if err == nil {
		err = c.node.RemoveHostVeth(port)
	}
	if err != nil && !errors.Is(err, netutil.ErrNoLink) {
		return fmt.Errorf("%w; the address stays leased until DEL is run again", err)
	}
	allocator, err := c.allocator("")
	if err == nil {
		err = allocator.release()
	}
	if err != nil && !allocator.delegated() {
		// Without its link the lease is dead and will be reclaimed: no reason to hold up the pod.
		warn(fmt.Errorf("the link is gone, but its lease could not be ended: %w", err))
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
	ports, err := c.node.HostVeths()
	for _, port := range ports {
		if port.Label.Network == c.network && !valid[port.Label.Attachment()] {
			err = errors.Join(err, c.node.RemoveHostVeth(port))
		}
	}
	if err != nil && allocator.delegated() {
		return err // it would free the addresses of links that are still up
	}
	return errors.Join(err, allocator.collect(valid))
}
