name: elbo
