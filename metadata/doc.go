// Package metadata describes what is archived: segments, their offset ranges
// and lineage, the events that record them in a [Log], and the [Catalog] that
// every sidecar builds from that log. It touches neither files nor stores.
package metadata
