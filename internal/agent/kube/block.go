package kube

import (
	"context"
	"fmt"
	"net/netip"
	"strconv"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"weave-cni/internal/agent/blocks"
	"weave-cni/internal/agent/cluster"
)

const blockResource = "addressblocks"

var blockGroup = schema.GroupVersion{Group: Domain, Version: "v1"}

// addressBlock is a stored format, which deploy/weave-net.yaml defines too.
type addressBlock struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata"`
	Spec              blockSpec `json:"spec"`
}

type blockSpec struct {
	CIDR  string `json:"cidr"`
	Range string `json:"range"`
	Node  string `json:"node"`
}

type addressBlockList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata"`
	Items           []addressBlock `json:"items"`
}

func (b *addressBlock) DeepCopyObject() runtime.Object {
	return &addressBlock{b.TypeMeta, *b.DeepCopy(), b.Spec}
}

func (l *addressBlockList) DeepCopyObject() runtime.Object {
	twin := &addressBlockList{TypeMeta: l.TypeMeta, ListMeta: *l.DeepCopy()}
	for _, b := range l.Items {
		twin.Items = append(twin.Items, *b.DeepCopyObject().(*addressBlock))
	}
	return twin
}

func addBlockTypes(scheme *runtime.Scheme) {
	scheme.AddKnownTypeWithName(blockGroup.WithKind("AddressBlock"), &addressBlock{})
	scheme.AddKnownTypeWithName(blockGroup.WithKind("AddressBlockList"), &addressBlockList{})
	metav1.AddToGroupVersion(scheme, blockGroup)
}

// reduceBlock ignores one that is not cut and named as an agent would, since only that makes a claim unique.
func reduceBlock(b *addressBlock) *cluster.Block {
	cidr, _ := netip.ParsePrefix(b.Spec.CIDR)
	whole, _ := netip.ParsePrefix(b.Spec.Range)
	revision, _ := strconv.ParseUint(b.ResourceVersion, 10, 64) // only to break a tie
	block := &cluster.Block{
		Name: b.Name, UID: string(b.UID), CIDR: cidr, Range: whole.Masked(), Node: b.Spec.Node, Created: b.CreationTimestamp.Time, Revision: revision,
	}
	if !whole.Contains(cidr.Addr()) || !blocks.Fits(block) || b.Name != blocks.Name(cidr) {
		return nil
	}
	return block
}

// Claim asks for a block. Who has it, this node or one that was quicker, shows in the cache.
func (c *Client) Claim(ctx context.Context, block, whole netip.Prefix, node string) (won bool, err error) {
	claim := &addressBlock{ObjectMeta: metav1.ObjectMeta{Name: blocks.Name(block)}, Spec: blockSpec{block.String(), whole.String(), node}}
	err = c.blocks.Post().Resource(blockResource).Body(claim).Timeout(requestPatience).Do(ctx).Error()
	if err != nil && !apierrors.IsAlreadyExists(err) {
		return false, fmt.Errorf("claim the block %s: %w", block, err)
	}
	return err == nil, nil
}

// Release deletes that very claim, and never a later one on the same addresses.
func (c *Client) Release(ctx context.Context, b *cluster.Block) (deleted bool, err error) {
	options := &metav1.DeleteOptions{Preconditions: metav1.NewUIDPreconditions(b.UID)}
	err = c.blocks.Delete().Resource(blockResource).Name(b.Name).Body(options).Timeout(requestPatience).Do(ctx).Error()
	if err != nil && !apierrors.IsNotFound(err) && !apierrors.IsConflict(err) {
		return false, fmt.Errorf("give back the block %s: %w", b.CIDR, err)
	}
	return err == nil, nil
}
