"""Front ends for LangChain, scikit-learn, Dask and FAISS. Each needs the optional extra of its library."""
