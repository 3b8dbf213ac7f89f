// Package drivers is the table of drivers. A new driver is its package and a
// line here: everything else asks a driver for its capabilities.
package drivers

import (
	"maps"
	"slices"

	"github.com/weirproject/weir/pkg/internal/host/driver"
	"github.com/weirproject/weir/pkg/internal/host/driver/firecracker"
	"github.com/weirproject/weir/pkg/internal/host/driver/namespace"
)

// Default is the driver of a sandbox that names none, unless the settings choose another.
const Default = firecracker.Name

// All returns every driver, by name. Making one does not look at the host.
func All(vm firecracker.Config) map[string]driver.Driver {
	all := map[string]driver.Driver{}
	for _, d := range []driver.Driver{firecracker.New(vm), namespace.New()} {
		all[d.Name()] = d
	}
	return all
}

// Names lists the drivers in alphabetical order.
func Names() []string { return slices.Sorted(maps.Keys(All(firecracker.Config{}))) }

// Capabilities returns those of the driver with that name. An unknown driver has none.
func Capabilities(name string) driver.Capabilities {
	if d := All(firecracker.Config{})[name]; d != nil {
		return d.Capabilities()
	}
	return driver.Capabilities{}
}
