package doctor

import (
	"context"
	"errors"
)

func (p *checker) sinks(ctx context.Context) (found string, err error) {
	if len(p.cfg.Sinks) == 0 {
		return "", errNothing
	}
	for _, s := range p.cfg.Sinks {
		err = errors.Join(err, s.Probe(ctx))
	}
	return "their files can be written, their TCP collectors accept a connection, and HEC and OTLP have taken a test record", err
}
