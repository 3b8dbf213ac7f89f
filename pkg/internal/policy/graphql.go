package policy

import "github.com/weirproject/weir/pkg/internal/expr"

func (v *view) graphqlFact(string) expr.Value { return expr.Unknown }
