"""Real LangChain and LlamaIndex retrievers, running on ragcore's embedder and reranker."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from ragcore.models.local.minilm import load_minilm
from ragcore.models.local.reranker import load_reranker

CANDIDATES = 24
# A query gives chunks, best first, each with its document's path.
Retriever = Callable[[str], list[tuple[str, str]]]


def read_documents(folder: Path) -> dict[str, str]:
    """Return each file's text by its relative path."""
    files = sorted(path for path in folder.rglob("*") if path.is_file())
    return {path.relative_to(folder).as_posix(): path.read_text("utf-8") for path in files}


def embed(texts: list[str], *, query: bool = False) -> Any:
    """Return the default embedder's vectors as lists."""
    return load_minilm("e5").embed(texts, query=query).tolist()


def langchain(documents: dict[str, str], chunk_chars: int, *, best: bool) -> Retriever:
    """Dense search over recursive splits; at its best, fused with BM25 and reranked."""
    from langchain_classic.retrievers import EnsembleRetriever
    from langchain_classic.retrievers.document_compressors import CrossEncoderReranker
    from langchain_classic.retrievers.document_compressors.cross_encoder import BaseCrossEncoder
    from langchain_community.retrievers import BM25Retriever
    from langchain_core.embeddings import Embeddings
    from langchain_core.vectorstores import InMemoryVectorStore
    from langchain_text_splitters import RecursiveCharacterTextSplitter
    from suites import words

    class E5(Embeddings):
        def embed_documents(self, texts: list[str]) -> Any:
            return embed(texts)

        def embed_query(self, text: str) -> Any:
            return embed([text], query=True)[0]

    class CrossEncoder(BaseCrossEncoder):
        def score(self, text_pairs: list[tuple[str, str]]) -> Any:
            return load_reranker().score(text_pairs[0][0], [text for _, text in text_pairs]).tolist()

    splitter = RecursiveCharacterTextSplitter(chunk_size=chunk_chars, chunk_overlap=chunk_chars // 5)
    chunks = splitter.create_documents(list(documents.values()), [{"source": source} for source in documents])
    retriever: Any = InMemoryVectorStore.from_documents(chunks, E5()).as_retriever(search_kwargs={"k": CANDIDATES})
    if best:
        keywords = BM25Retriever.from_documents(chunks, k=CANDIDATES, preprocess_func=words)
        retriever = EnsembleRetriever(retrievers=[retriever, keywords])
    reranker = CrossEncoderReranker(model=CrossEncoder(), top_n=CANDIDATES)

    def retrieve(query: str) -> list[tuple[str, str]]:
        found = retriever.invoke(query)[:CANDIDATES]
        found = reranker.compress_documents(found, query) if best else found
        return [(chunk.metadata["source"], chunk.page_content) for chunk in found]

    return retrieve


def llamaindex(documents: dict[str, str], chunk_tokens: int, *, best: bool) -> Retriever:
    """Dense search over sentence splits; at its best, fused with BM25 and reranked."""
    from llama_index.core import Document, VectorStoreIndex
    from llama_index.core.embeddings import BaseEmbedding
    from llama_index.core.llms import MockLLM
    from llama_index.core.node_parser import SentenceSplitter
    from llama_index.core.retrievers import QueryFusionRetriever
    from llama_index.retrievers.bm25 import BM25Retriever

    class E5(BaseEmbedding):
        def _get_text_embeddings(self, texts: list[str]) -> Any:
            return embed(texts)

        def _get_text_embedding(self, text: str) -> Any:
            return self._get_text_embeddings([text])[0]

        def _get_query_embedding(self, query: str) -> Any:
            return embed([query], query=True)[0]

        async def _aget_query_embedding(self, query: str) -> Any:
            return self._get_query_embedding(query)

    splitter = SentenceSplitter(chunk_size=chunk_tokens, chunk_overlap=chunk_tokens // 5)
    nodes = splitter.get_nodes_from_documents([Document(id_=source, text=text) for source, text in documents.items()])
    retriever: Any = VectorStoreIndex(nodes, embed_model=E5()).as_retriever(similarity_top_k=CANDIDATES)
    if best:
        keywords = BM25Retriever.from_defaults(nodes=nodes, similarity_top_k=min(CANDIDATES, len(nodes)))
        # With one query the fusion retriever never calls its language model, but it insists on having one.
        retriever = QueryFusionRetriever(
            [retriever, keywords],
            llm=MockLLM(),
            mode="reciprocal_rerank",
            similarity_top_k=CANDIDATES,
            num_queries=1,
            use_async=False,
        )
    sources = {node.node_id: node.ref_doc_id for node in nodes}

    def retrieve(query: str) -> list[tuple[str, str]]:
        found = [(sources[hit.node_id], hit.get_content()) for hit in retriever.retrieve(query)]
        if not best:
            return found
        scores = load_reranker().score(query, [text for _, text in found])
        return [found[at] for at in (-scores).argsort()]

    return retrieve
