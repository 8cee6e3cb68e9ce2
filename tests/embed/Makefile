# Builds the C and Fortran examples and tests into $(EXAMPLES)/foreign, where EXAMPLES is the folder
# of cargo's examples. They link with libfortran_loops.so, which exports all of kernweave.h too.

EXAMPLES ?= ../../target/debug/examples
out := $(EXAMPLES)/foreign
vpath %.c ../../examples/c
vpath %.f90 ../../include ../../examples/fortran ../../examples/fortran_loops

CFLAGS := -std=c11 -O1 -Wall -Wextra -Werror -I../../include
# The traps are on to show that the library neither trips nor clears them.
FFLAGS := -std=f2008 -O1 -ffp-contract=off -Wall -Werror -ffpe-trap=invalid,zero,overflow -J$(out)
LIBS := -L$(EXAMPLES) -Wl,-rpath,'$$ORIGIN/..' -Wl,--allow-shlib-undefined -lfortran_loops -lm -ldl

all: $(addprefix $(out)/,implicit contract amg operator device solve heat statuses)

$(out)/%: %.c ../../include/kernweave.h check.h | $(out)
	mpicc $(CFLAGS) $< $(LIBS) -o $@

$(out)/%: %.f90 $(out)/kernweave.o
	mpif90 $(FFLAGS) $^ $(LIBS) -o $@

$(out)/kernweave.o: kernweave.f90 | $(out)
	mpif90 $(FFLAGS) -c $< -o $@

$(out):
	mkdir -p $@
